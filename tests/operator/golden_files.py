import os


def assert_matches(file, text):
    """With UPDATE_GOLDEN=1 the file is rewritten, so that a change is reviewed as a diff."""
    if os.environ.get("UPDATE_GOLDEN") == "1":
        file.write_text(text)
    assert text == file.read_text()
