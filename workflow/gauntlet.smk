"""The rules, and a target for each study. docs/studies.md and docs/cluster.md are the manual."""

from snakemake.utils import min_version

min_version("9.27")


include: "rules/common.smk"
include: "rules/data.smk"
include: "rules/train.smk"
include: "rules/report.smk"


for study in sorted(RUN.shipped.keys() - set(RULE_NAMES)):

    rule:
        name:
            study
        input:
            summary_of(study),


onstart:
    RUN.start()


onsuccess:
    RUN.finish()


onerror:
    RUN.finish()
