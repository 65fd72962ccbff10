from streamsel.text import characters, normalization


def test_character_tables_equal_full_scan(monkeypatch):
    def build_tables():
        character_map = normalization.get_character_map.__wrapped__()
        mapping_table, _ = normalization._get_mapping_table.__wrapped__()
        kinds = characters.get_character_kinds.__wrapped__()
        return character_map, mapping_table.tobytes(), kinds.tobytes()

    tables = build_tables()
    codes = range(0x110000)
    all_characters = "".join(map(chr, codes)), range(len(codes) + 1)
    monkeypatch.setattr(characters, "_get_sample_characters", lambda: all_characters)
    assert [a == b for a, b in zip(tables, build_tables(), strict=True)] == [True] * 3
