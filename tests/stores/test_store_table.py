from scripts.store_table import PAGE, render


def test_the_store_table_matches_the_drivers():
    assert PAGE.read_text() == render(), "run .venv/bin/python scripts/store_table.py"
