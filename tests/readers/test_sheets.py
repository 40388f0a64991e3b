"""An XLSX's text is what Excel shows."""

import io
from datetime import date, datetime

import openpyxl
import pytest
from openpyxl.comments import Comment
from openpyxl.styles import Font

from reading import answer, cells, text_of, unread
from redraft.readers.office.cells import shown


def workbook():
    book = openpyxl.Workbook()
    sheet = book.active
    sheet.title = "May"
    sheet.append(["Date", "Secret", "Debit", "Credit"])
    sheet.append([date(2027, 5, 1), "margin", 1234.5])
    sheet.append(["hidden", None, 1])
    sheet.append([None, None, None, "=C2*2"])
    sheet.append(["Old", None, 14])
    sheet["C2"].number_format = sheet["D4"].number_format = '"€"#,##0.00'
    sheet["C5"].font, sheet["A5"].comment = Font(strike=True), Comment("Paid late", "Ann")
    sheet.column_dimensions["B"].hidden = sheet.row_dimensions[3].hidden = True
    book.create_sheet("Lookup").append(["hidden"])
    book["Lookup"].sheet_state = "hidden"
    book.save(file := io.BytesIO())
    return file.getvalue()


def test_a_workbook_that_libreoffice_saved_is_read_as_it_is_shown(office):
    file = office("xlsx", "a.xlsx", workbook())
    assert cells(text_of(file)) == [
        ["Sheet: May"],
        ["Date", "Debit", "Credit"],
        ["2027-05-01", "€1,234.50", ""],
        ["", "", "€2,469.00"],
        ["Old", "[struck out: 14]", ""],
        ["[comment: A5: Paid late]"],
    ]
    assert unread(file) == []


def test_a_formula_that_was_never_worked_out_is_said_not_to_be_read():
    assert unread(workbook()) == ["formulas whose results were not saved: save the file in Excel"]


@pytest.mark.parametrize(
    ("kind", "said"),
    [("xls", "an old or an encrypted Office file"), ("ods", "an OpenDocument file")],
)
def test_another_kind_of_workbook_is_refused_by_its_name(office, kind, said):
    assert said in answer(office(kind, "a.xlsx", workbook()))["error"]


@pytest.mark.parametrize(
    ("value", "format", "text"),
    [
        (0.1 + 0.2, "General", "0.3"),
        (1e21, "General", "1000000000000000000000"),
        (0.125, "0.0%", "12.5%"),
        (2.675, "0.00", "2.68"),
        (501, "00000", "00501"),
        (5551234, "000-0000", "555-1234"),
        (-1234.5, "#,##0.00_);(#,##0.00)", "(1,234.50)"),
        (-5, "0.00;[Red]0.00", "-5.00"),
        (-5, "[$€-407] #,##0.00", "-€ 5.00"),
        (0, '_($* #,##0.00_);_($* (#,##0.00);_($* "-"??_);_(@_)', "$ -"),
        (1500000, '0.0,," m"', "1.5 m"),
        (12, '0" kg"', "12 kg"),
        (0.75, "# ?/?", "0.75"),
        (12345, "0.00E+00", "12345"),
        (7, ";;;", ""),
        (-5, '0.00" Dr";0.00" Cr"', "5.00 Cr"),
        (datetime(2027, 5, 1), "mmm-yy", "2027-05"),
        (datetime(2027, 5, 1, 9, 30), "m/d/yy h:mm", "2027-05-01 09:30:00"),
    ],
)
def test_a_value_is_written_as_its_format_shows_it(value, format, text):
    assert shown(value, format) == text
