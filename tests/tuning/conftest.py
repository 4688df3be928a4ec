from tests.workflow.project import project

__all__ = ["project"]
