"""One file to its text: PDFs, images, DOCX and e-mail, read in a process of their own."""
