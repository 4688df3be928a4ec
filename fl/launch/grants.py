"""The rules that an early `fl init` copied import this module. It tells them what to do."""

from fl.launch.workflow.run import OLD_RULES

raise SystemExit(f"Error: {OLD_RULES}")
