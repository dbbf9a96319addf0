"""Writes `report.html`, `summary.md` and `junit.xml` from a judgement."""
