from bench.transfer import MEGABYTE, measure


def test_no_process_holds_a_file_in_memory(tmp_path):
    small, large = measure(tmp_path, 120)
    growth = {name: (peak - small.peaks[name]) // MEGABYTE for name, peak in large.peaks.items()}
    assert {"server", "agent", "transfer", "command"} == growth.keys()
    assert max(growth.values()) < 60, growth
