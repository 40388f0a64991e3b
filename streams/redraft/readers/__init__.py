"""One file to its text: PDFs, images, Office files and e-mail, read in another process."""
