"""One job for each cell, or for each pack of cells."""


rule train:
    """On SLURM, the executor sends the same command with the resources of the `slurm` section."""
    input:
        needs("train"),
    output:
        touch(marker("train")),
    log:
        log_of("train"),
    params:
        fl=FL,
        options=argument("train", "options"),
        folders=argument("train", "folders"),
    threads: argument("train", "cpus")
    resources:
        gpu=argument("train", "gpus"),
    conda:
        own_environment
    shell:
        # Without exec, the shell dies of a SIGTERM and leaves no time for a checkpoint.
        "exec {params.fl:q} train {params.options:q} {params.folders:q} >{log:q} 2>&1"
