"""A boolean command-line flag."""

FlagInfo = provider(doc = "A flag's setting.", fields = {"value": "bool."})

bool_flag = rule(
    doc = "A flag for `config_setting` to match, or a rule to read.",
    implementation = lambda ctx: [FlagInfo(value = ctx.build_setting_value)],
    build_setting = config.bool(flag = True),
)
