"""Small skills to test with."""

import io
import zipfile

SKILL_MD = (
    "---\nname: tidy-table\ndescription: Aligns Markdown tables.\n---\n\n"
    "Run scripts/tidy.py on the file.\n"
)
SKILL_FILES = {"SKILL.md": SKILL_MD, "scripts/tidy.py": 'print("tidy")\n'}


def write_skill(directory, files=SKILL_FILES):
    for path, content in files.items():
        (directory / path).parent.mkdir(parents=True, exist_ok=True)
        (directory / path).write_bytes(content if isinstance(content, bytes) else content.encode())
    return directory


def make_zip(files=SKILL_FILES, prefix=""):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w", zipfile.ZIP_DEFLATED) as archive:
        for path, content in files.items():
            archive.writestr(prefix + path, content)
    return buffer.getvalue()


def make_skill_hash(n):
    """Return a synthetic skill hash that is distinct for each `n`."""
    return bytes([n % 251 + 1]) + n.to_bytes(31)
