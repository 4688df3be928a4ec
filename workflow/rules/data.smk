"""What cells share. These rules run on the head node, and only for files that are missing."""


rule freeze:
    """Record the studies, and write the settings that each cell's job will read."""
    localrule: True
    input:
        plan_file,
    output:
        touch(marker("freeze")),
    log:
        log_of("freeze"),
    params:
        fl=FL,
        # This rule asks for no resources, so those that it gets are the profile's defaults.
        defaults=lambda wildcards, resources: RUN.default_resources.update(resources.items()),
    retries: 0
    conda:
        own_environment
    shell:
        "{params.fl:q} freeze {input:q} >{log:q} 2>&1"


rule prepare:
    """Download the data sets, since compute nodes are often offline."""
    localrule: True
    input:
        needs("prepare"),
    output:
        touch(marker("prepare")),
    log:
        log_of("prepare"),
    params:
        fl=FL,
        cell=argument("prepare", "cell"),
    retries: 0
    conda:
        own_environment
    shell:
        "{params.fl:q} prepare {params.cell:q} >{log:q} 2>&1"


rule partition:
    """One job makes many partitions of a data set, since starting it takes longer than each."""
    localrule: True
    input:
        needs("partition"),
    output:
        touch(marker("partition")),
    log:
        log_of("partition"),
    params:
        fl=FL,
        shared=argument("partition", "shared"),
        cells=argument("partition", "cells"),
    retries: 0
    conda:
        own_environment
    shell:
        "{params.fl:q} partitions {params.shared:q} {params.cells:q} >{log:q} 2>&1"


rule auxiliary:
    localrule: True
    input:
        needs("auxiliary"),
    output:
        touch(marker("auxiliary")),
    log:
        log_of("auxiliary"),
    params:
        fl=FL,
        shared=argument("auxiliary", "shared"),
        cells=argument("auxiliary", "cells"),
    retries: 0
    conda:
        own_environment
    shell:
        "{params.fl:q} auxiliary {params.shared:q} {params.cells:q} >{log:q} 2>&1"
