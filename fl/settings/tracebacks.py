"""Showing an error in a plugin by the user's own frames, without the many frames around them."""

import traceback
from pathlib import Path

from fl.settings import plugins


def users_traceback(error: BaseException) -> str | None:
    """Format the error with only the frames in the user's files. Return None if it has none."""
    shown = traceback.TracebackException.from_exception(error)
    if not (own := _own(shown.stack)):
        return None
    innermost = shown.stack[-1]
    link: traceback.TracebackException | None = shown
    while link:
        link.stack = traceback.StackSummary.from_list(_own(link.stack))
        link = link.__cause__ or link.__context__
    text = "".join(shown.format()).replace("Traceback (most", "Traceback of your plugin (most")
    if innermost is not own[-1]:
        text += f"That line led to {_place(innermost)}, which raised the error.\n"
    return text.rstrip()


def cause_of(error: BaseException) -> str:
    """Describe an unexpected error for `fl status`, with the user's last line if there is one."""
    return f"{type(error).__name__}: {with_users_line(error)}"


def with_users_line(error: BaseException) -> str:
    own = _own(traceback.extract_tb(error.__traceback__))
    return f"{error} ({_place(own[-1])})" if own else str(error)


def _own(stack: traceback.StackSummary) -> list[traceback.FrameSummary]:
    return [frame for frame in stack if Path(frame.filename).resolve() in plugins.user_files]


def _place(frame: traceback.FrameSummary) -> str:
    return f"{Path(frame.filename).name}, line {frame.lineno}, in {frame.name}"
