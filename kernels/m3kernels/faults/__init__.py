"""Seeded faults, `fault:<name>[@<impl>]`, which prove that the gate's checks can fail.

A fault wraps some ops of a correct implementation. Most reproduce a public bug report. Importing a module of this
package registers its faults in `FAULTS`.
"""

from . import attention, indexer, late, producers
from .registration import FAULTS

__all__ = ["FAULTS", "attention", "indexer", "late", "producers"]
