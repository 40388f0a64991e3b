"""PDFs, by PDFium. What a PDF says it holds is checked against what it draws."""
