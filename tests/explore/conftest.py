from tests.support.sweeps import project

__all__ = ["project"]
