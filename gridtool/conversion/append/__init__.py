"""`--append`: extend a store along one dimension."""

from gridtool.conversion.append.extension import plan_extension

__all__ = ["plan_extension"]
