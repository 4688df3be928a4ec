"""Train studies and build their tables. Add rules of your own at the end.

Gauntlet's rules come from the installed package, so that an upgrade reaches this project.
"""

from fl.files import SHIPPED


configfile: "config/config.yaml"


include: SHIPPED / "workflow" / "gauntlet.smk"


rule all:
    """The studies of config/config.yaml, or `--config study=FILE`."""
    default_target: True
    input:
        summary_of("all"),
