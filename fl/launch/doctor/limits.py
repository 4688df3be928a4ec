"""What the site limits, as far as a user may ask."""

from collections.abc import Iterator

from fl.launch.doctor.machine import Finding
from fl.launch.resources import Resources
from fl.launch.slurm.options import sbatch_options
from fl.scheduler import SchedulerUnavailable, ask, own_user

_LIMITS = ("MaxWall", "MaxSubmit", "MaxJobs", "MaxTRES")


def check_limits(asked: Resources, minutes: int) -> Iterator[Finding]:
    """`minutes` is the most that any model's first job asks for."""
    options = sbatch_options(asked)
    address = [f"--clusters={options['clusters']}"] if "clusters" in options else []
    try:
        rows = _rows(ask("sinfo", "--all", "--noheader", "--format=%P|%l|%m|%G", *address), 4)
    except SchedulerUnavailable as error:
        yield Finding("note", "partition", f"unknown ({error})")
        rows = []
    named = str(options.get("partition", "")).split(",")
    partitions = []
    for name, time, memory, gres in rows:
        if name.rstrip("*") in named or (named == [""] and name.endswith("*")):
            partitions.append(name.rstrip("*"))
            text = f"{partitions[-1]}: time {time}, {memory} MB a node, gres {gres}"
            yield Finding("ok", "partition", text)
    try:
        limits = list(_accounting(options.get("account"), options.get("qos"), partitions))
    except SchedulerUnavailable:
        yield Finding("note", "limits", "unknown, since SLURM's accounting does not answer")
        return
    for owner, values in limits:
        shown = ", ".join(f"{key} {value}" for key, value in values.items() if value)
        wall = _minutes(values["MaxWall"])
        if wall and wall < minutes and owner.startswith("QOS"):
            cure = f"jobs ask for {minutes} minutes, so set `max_minutes: {wall}`"
            yield Finding("FAIL", "limits", f"{owner}: {shown}; {cure}")
        else:
            yield Finding("ok", "limits", f"{owner}: {shown or 'none'}")


def _accounting(
    account: object, qos: object, partitions: list[str]
) -> Iterator[tuple[str, dict[str, str]]]:
    """The limits of the user's association and of the QOS that a job would get."""
    user = own_user()
    account = account or _show("user", user, "format=DefaultAccount").strip()
    fields = f"format=Account,Partition,DefaultQOS,{','.join(_LIMITS)}"
    default = ""
    for name, partition, its_qos, *values in _rows(_show("association", f"user={user}", fields), 7):
        if name == account and partition in ("", *partitions):
            default = its_qos or default
            yield f"account {name}", dict(zip(_LIMITS, values, strict=True))
    fields = "format=Name,MaxWall,MaxSubmitPU,MaxJobsPU,MaxTRES"
    for name, *values in _rows(_show("qos", fields), 5):
        if name == (qos or default or "normal"):
            yield f"QOS {name}", dict(zip(_LIMITS, values, strict=True))


def _show(*words: str) -> str:
    return ask("sacctmgr", "--noheader", "--parsable2", "show", *words)


def _rows(text: str, width: int) -> list[list[str]]:
    return [row for line in text.splitlines() if len(row := line.split("|")) == width]


def _minutes(time: str) -> int | None:
    """Of `[DAYS-]HH:MM:SS`."""
    days, _, clock = time.rpartition("-")
    if clock.count(":") != 2:
        return None
    hours, minutes, _ = clock.split(":")
    return (int(days or 0) * 24 + int(hours)) * 60 + int(minutes)
