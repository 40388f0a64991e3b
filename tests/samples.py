"""Small files of every kind, made on the spot."""

import io
import zipfile
from email.message import EmailMessage

import docx
import pypdfium2
from PIL import Image, ImageDraw, ImageFont

INVOICE = [
    # The values are drawn first and from the bottom up, as many real invoices do.
    (400, 640, "1,280.50"),
    (400, 700, "INV-20417"),
    (72, 700, "Invoice number"),
    (72, 640, "Total due"),
    (72, 760, "Harbour Hardware Ltd"),
]
INVOICE_TEXT = "Harbour Hardware Ltd\nInvoice number\tINV-20417\nTotal due\t1,280.50"


def pdf(
    *pages, extra="", matrix="1 0 0 1", trailer="", catalog="", fonts="", resources="", more=()
):
    """Each page is a list of (x, y, text) on A4 in points, or of operators.

    The objects in `more` come after the pages: with one page, the first is number 6.
    """
    objects = [
        f"<</Type/Catalog/Pages 2 0 R{catalog}>>",
        "",
        "<</Type/Font/Subtype/Type1/BaseFont/Helvetica>>",
    ]
    for page in pages:
        drawn = (each if isinstance(each, str) else shown(*each, matrix=matrix) for each in page)
        objects.append(stream("\n".join(drawn)))
        objects.append(
            f"<</Type/Page/Parent 2 0 R/MediaBox[0 0 595 842]/Contents {len(objects)} 0 R"
            f"/Resources<</Font<</F 3 0 R{fonts}>>{resources}>>{extra}>>"
        )
    objects += more
    kids = " ".join(f"{5 + 2 * at} 0 R" for at in range(len(pages)))
    objects[1] = f"<</Type/Pages/Kids[{kids}]/Count {len(pages)}>>"
    text, places = "%PDF-1.4\n%\xe2\xe3\n", []
    for number, each in enumerate(objects, 1):
        places.append(f"{len(text):010} 00000 n \n")
        text += f"{number} 0 obj\n{each}\nendobj\n"
    table = f"xref\n0 {len(objects) + 1}\n0000000000 65535 f \n{''.join(places)}"
    end = f"trailer\n<</Size {len(objects) + 1}/Root 1 0 R{trailer}>>\n"
    end += f"startxref\n{len(text)}\n%%EOF\n"
    return (text + table + end).encode("latin-1")


def shown(x, y, text, size=12, font="F", matrix="1 0 0 1"):
    return f"BT/{font} {size} Tf {matrix} {x} {y} Tm({text})Tj ET"


def stream(content, entries=""):
    content = content if isinstance(content, str) else content.decode("latin-1")
    return f"<<{entries}/Length {len(content)}>>stream\n{content}\nendstream"


def pdf_with_picture(image, x, y, width, height, *page):
    entries = f"/Subtype/Image/Width {image.width}/Height {image.height}/ColorSpace/DeviceRGB"
    jpeg = stream(
        saved(image, "JPEG", quality=95), f"{entries}/BitsPerComponent 8/Filter/DCTDecode"
    )
    drawn = f"q {width} 0 0 {height} {x} {y} cm/P Do Q"
    return pdf([drawn, *page], resources="/XObject<</P 6 0 R>>", more=[jpeg])


def written(*lines, size=28):
    """A picture of those lines."""
    font = ImageFont.load_default(size)
    width = round(max(map(font.getlength, lines))) + 2 * size
    image = Image.new("RGB", (width, size * (2 * len(lines) + 1)), "white")
    for at, line in enumerate(lines):
        ImageDraw.Draw(image).text((size, size * (2 * at + 1)), line, "black", font)
    return image


def zipped(files, method=zipfile.ZIP_DEFLATED):
    with zipfile.ZipFile(file := io.BytesIO(), "w", method) as archive:
        for name, data in files.items():
            archive.writestr(name, data)
    return file.getvalue()


def picture(page=INVOICE):
    return pypdfium2.PdfDocument(pdf(page))[0].render(scale=1.6).to_pil().convert("RGB")


def saved(image, format, **options):
    image.save(file := io.BytesIO(), format, **options)
    return file.getvalue()


def huge_png():
    return saved(Image.new("1", (10_000, 10_000)), "PNG")


def word(change=lambda document: None):
    document = docx.Document()
    document.sections[0].header.paragraphs[0].text = "Harbour Hardware Ltd"
    document.add_paragraph("Invoice number INV-20417")
    cells = document.add_table(1, 2).rows[0].cells
    cells[0].text, cells[1].text = "Total due", "1,280.50"
    change(document)
    document.save(file := io.BytesIO())
    return file.getvalue()


def mail(body="See the attachment.", *attachments, html=None, charset="utf-8"):
    message = EmailMessage()
    message["From"], message["Subject"] = "Zoë <zoe@example.com>", "Rechnung für März"
    message.set_content(body, charset=charset, cte="base64")
    if html:
        message.add_alternative(html, subtype="html")
    for name, data in attachments:
        if isinstance(data, EmailMessage):
            message.add_attachment(data)
        else:
            message.add_attachment(data, "application", "octet-stream", filename=name)
    return message
