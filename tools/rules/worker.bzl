"""Runs one of Touchstone's actions in a persistent worker."""

load(":python.bzl", "PYTHON_ENV", "merge", "python_command")

def worker_args(ctx):
    """An empty Args in the form that workers read.

    Args:
        ctx: The rule's context.

    Returns:
        The Args.
    """
    args = ctx.actions.args()
    args.use_param_file("@%s", use_always = True)
    args.set_param_file_format("multiline")
    return args

def run_worker(ctx, environment, libraries, module, args, tools = [], **action):
    """Registers the action.

    Args:
        ctx: The context of a rule that has BOOT_ATTRS.
        environment: An EnvironmentInfo.
        libraries: The targets with the worker's code. As tools, they restart it when they change.
        module: The worker's main module.
        args: From `worker_args`.
        tools: Further tools.
        **action: For `ctx.actions.run`.
    """
    words, files = python_command(ctx, environment, merge(libraries), module, lambda f: f.path)
    ctx.actions.run(
        executable = environment.python,
        arguments = words[1:] + [args],
        tools = [files] + tools,
        env = PYTHON_ENV,
        use_default_shell_env = True,  # For --action_env.
        execution_requirements = {"requires-worker-protocol": "json", "supports-workers": "1"},
        **action
    )
