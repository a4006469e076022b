from recmill.cli.terminal import table


def test_a_table_cuts_and_folds_nothing_on_a_narrow_screen(capsys, monkeypatch):
    monkeypatch.setenv("COLUMNS", "20")
    long_id = "a long id " * 30 + "ends"
    table(["item", "count", "note"], [[long_id, 1234567, None], ["b", 0, "x"]], figures=["count"])
    _, first, second = capsys.readouterr().out.splitlines()
    assert first == f"  {long_id}  1,234,567"
    assert second == f"  {'b':{len(long_id)}}          0  x"


def test_a_cell_is_neither_markup_nor_a_terminal_code(capsys):
    table(["[b]item"], [["[/bold] :smile: \x1b[2J\nnext"]])
    assert capsys.readouterr().out == "  [b]item\n  [/bold] :smile:  [2J next\n"
