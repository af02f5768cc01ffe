"""A boolean command-line flag."""

bool_flag = rule(
    doc = "A flag for `config_setting` to match.",
    implementation = lambda ctx: [],
    build_setting = config.bool(flag = True),
)
