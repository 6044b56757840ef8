"""Moved to `flowline.io.excel.reading`."""

from flowline.io.excel.reading import NoSuchSheetError as NoSuchSheetError
from flowline.io.excel.reading import Workbook as Workbook
