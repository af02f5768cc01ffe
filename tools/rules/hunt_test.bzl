"""The test that a backend shows no new fault on generated graphs, or on torch's operators."""

load(":backend.bzl", "BackendInfo")
load(":commands.bzl", "bazel_command", "label_text", "source_path")
load(":cpu.bzl", "CPU_ATTRS")
load(":environment.bzl", "EnvironmentInfo")
load(":launcher.bzl", "runfile", "shell_quote")
load(":python.bzl", "BOOT_ATTRS", "PythonInfo", "python_executable")

_MOST_SHARDS = 50  # Bazel's own limit.

def _hunt_test_impl(ctx):
    backend = ctx.attr.backend[BackendInfo]
    if not ctx.attr.seeds or min(ctx.attr.seeds) < 0 or ctx.attr.count < 1:
        fail("give at least one seed, none below zero, and a count above zero")
    unsharded = " --test_sharding_strategy=disabled" if ctx.attr.shard_count > 1 else ""  # `run` insists.
    settings = {
        "bazel": bazel_command(ctx) + unsharded,
        "count": ctx.attr.count,
        "graph_timeout": ctx.attr.graph_timeout,
        "known_source": ctx.file.known.short_path if ctx.file.known else source_path(ctx.label, ctx.label.name + ".json"),
        "label": label_text(ctx.label),
        "seeds": ",".join([str(seed) for seed in ctx.attr.seeds]),
        "torch_ops": ctx.attr.torch_ops,
    }
    args = [shell_quote("--{}={}".format(*item)) for item in settings.items()]
    args.append("--backend=" + runfile(backend.description))
    args += ["--known=" + runfile(file) for file in ctx.files.known]
    return [python_executable(
        ctx,
        ctx.attr._environment[EnvironmentInfo],
        ctx.attr._program[PythonInfo],
        "touchstone.bazel.hunt_check",
        args,
        files = ctx.files.known,
        data = [ctx.attr.backend],
    )]

_hunt_test = rule(
    implementation = _hunt_test_impl,
    attrs = BOOT_ATTRS | CPU_ATTRS | {
        "backend": attr.label(providers = [BackendInfo], mandatory = True),
        "count": attr.int(),
        "graph_timeout": attr.int(),
        "known": attr.label(allow_single_file = [".json"]),
        "seeds": attr.int_list(),
        "torch_ops": attr.bool(),
        "_program": attr.label(default = "//tools/touchstone/bazel:hunt_check"),
        "_environment": attr.label(default = "@touchstone_cli//:environment"),
    },
    test = True,
)

def hunt_test(name, backend, seeds = [0], count = 1000, known = None, graph_timeout = 60, torch_ops = False, **kwargs):
    """Hunts a backend with generated graphs or torch's operators. It passes when every finding is known.

    Each seed is a shard, which Bazel caches and may run on another machine. Its undeclared outputs
    hold a hunt's folder, `seed_<seed>/`. `bazel run <name> -- --update_known` records the findings.

    Args:
        name: The test's name.
        backend: The backend to test. One that runs `.pt2` files gets torch's operators.
        seeds: A list, or a range. Beyond 50, some share a shard.
        count: How many trials to make for each seed. One of torch's operators takes a second or more.
        known: The known findings: a `hunt.json`, or the file that `--update_known` writes.
        graph_timeout: Seconds after which a trial counts as a hang. A compiler may need more.
        torch_ops: Whether an ONNX backend gets exports of torch's operators in place of graphs.
        **kwargs: The attributes of every test.
    """
    _hunt_test(
        name = name,
        backend = backend,
        seeds = list(seeds),
        count = count,
        known = known,
        graph_timeout = graph_timeout,
        torch_ops = torch_ops,
        **({"shard_count": max(min(len(seeds), _MOST_SHARDS), 1), "timeout": "long"} | kwargs)
    )
