"""Summaries, tables, figures and pages."""


rule collect:
    """Wait for the training jobs, and for cells that an earlier run's jobs still train."""
    localrule: True
    input:
        needs("collect"),
    output:
        touch(marker("collect")),
    log:
        log_of("collect"),
    params:
        fl=FL,
        plan=plan_file,
    retries: 0
    conda:
        own_environment
    message:
        "Collecting the cells"
    shell:
        "{params.fl:q} collect {params.plan:q} 2>&1 | tee {log:q}"


checkpoint after_tuning:
    """The draws of tuning are trained. Snakemake now asks again what `summary` needs."""
    localrule: True
    input:
        marker("collect"),
    output:
        touch(marker("after_tuning")),


rule summary:
    """summary.csv, and from it the tables, figures and page of each study that was asked for."""
    localrule: True
    input:
        collected,
    output:
        touch(marker("summary")),
    log:
        log_of("summary"),
    params:
        fl=FL,
        studies=argument("summary", "arguments"),
    retries: 0
    conda:
        own_environment
    shell:
        "{params.fl:q} report {params.studies:q} 2>&1 | tee {log:q}"


rule report_file:
    """A study's summary.csv, report.html, table or figure by its path. `summary` writes it."""
    input:
        lambda wildcards: RUN.for_file(wildcards.file),
    output:
        "{results}/{file}",
    wildcard_constraints:
        results=RUN.results_pattern,
        file=r"[^/]+/(?:summary\.csv|report\.html|(?:tables|figures)/[^/]+)",


rule tables:
    """The reports of every study under results/, with no data and no training."""
    localrule: True
    log:
        f".snakemake/log/{RUN.id}/tables.log",
    params:
        fl=FL,
        results=lambda wildcards: RUN.results,
    threads: 1024  # It takes every core, so no study's own summary is written meanwhile.
    retries: 0
    conda:
        own_environment
    shell:
        "{params.fl:q} report --results={params.results:q} 2>&1 | tee {log:q}"
