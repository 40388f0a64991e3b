"""The words in a picture. Only this folder needs the `ocr` extra."""
