"""Cells for spreadsheets."""

from ..data._rows.delimited import inert

__all__ = ["inert"]
