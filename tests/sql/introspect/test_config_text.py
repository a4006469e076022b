import tomllib

from hypothesis import given
from hypothesis import strategies as st

from recmill.sql.introspect.config_text import setting

TEXT = st.text() | st.text("\"'\\\n\x7f#= 0a")


@given(key=TEXT, value=TEXT | st.lists(st.dictionaries(TEXT, TEXT, max_size=2), max_size=2), remark=TEXT)
def test_any_text_comes_back_as_it_was(key, value, remark):
    assert tomllib.loads(setting(key, value, remark)) == {key: value}
