"""Random tables, as four libraries write them. Each reads back equal, or is refused by name."""

import warnings

import numpy as np
import pytest

import ketstream

duckdb = pytest.importorskip("duckdb")
pd = pytest.importorskip("pandas")
pa = pytest.importorskip("pyarrow")

FILL, SEEDS = -77, 50


def random_table(rng):
    rows, columns = rng.choice([5, 8, 150]), rng.choice([1, 2, 3, 9])
    values = rng.normal(size=(rows, columns)) * 10.0 ** rng.integers(-2, 4, columns)
    if rng.random() < 0.5:
        values[rng.random(values.shape) < rng.choice([0.05, 0.4])] = np.nan
        values[1:4] = rng.normal(size=(3, columns))
    names = [
        [f"x{at}" for at in range(columns)],
        [f"size {at}, cm" for at in range(columns)],
        list(range(columns)),
        list(range(1, columns + 1)),
        list(range(400, 400 + 10 * columns, 10)),
    ][rng.integers(5)]
    index = [
        pd.RangeIndex(rows),
        rng.permutation(rows) + 3,
        rng.uniform(size=rows),
        [f"row {at}" for at in range(rows)],
        pd.MultiIndex.from_arrays([np.arange(rows) // 2, np.arange(rows) % 2]),
    ][rng.integers(5)]
    return pd.DataFrame(values, index, names)


def pick(rng, *choices):
    return choices[rng.integers(len(choices))]


def with_pandas(rng, table, path):
    header, separator = rng.random() < 0.8, pick(rng, ",", ";", "\t", "|")
    table.to_csv(
        path,
        sep=separator,
        header=header,
        index=header and rng.random() < 0.6,
        na_rep=pick(rng, "", "", "NA", "NaN"),
        decimal=pick(rng, ".", ",") if separator == ";" and table.shape[1] > 1 else ".",
        quoting=pick(rng, 0, 0, 1, 2),
        lineterminator=pick(rng, "\n", "\r\n"),
        encoding=pick(rng, "utf-8", "utf-8-sig"),
    )
    return header


def with_numpy(rng, table, path):
    separator, header = pick(rng, " ", ",", "\t"), rng.random() < 0.5
    names = separator.join(f"c{at}" for at in range(table.shape[1])) * header
    comments = pick(rng, "# ", "") if header else "# "
    footer = "end of the run" if comments and rng.random() < 0.5 else ""
    np.savetxt(path, table, pick(rng, "%.18e", "%.17g"), separator, "\n", names, footer, comments)
    return header


def arrow_of(table):
    return pa.Table.from_pandas(table.rename(columns=str), preserve_index=False)


def with_pyarrow(rng, table, path):
    from pyarrow import csv

    options = csv.WriteOptions(
        include_header=rng.random() < 0.7, delimiter=pick(rng, ",", ";", "\t")
    )
    csv.write_csv(arrow_of(table), path, options)
    return options.include_header


def with_duckdb(rng, table, path):
    header = bool(rng.random() < 0.7)
    options = {"sep": pick(rng, ",", "|", "\t"), "na_rep": pick(rng, "", "NULL", "\\N")}
    duckdb.from_arrow(arrow_of(table)).write_csv(str(path), header=header, **options)
    return header


@pytest.mark.parametrize("write", [with_pandas, with_numpy, with_pyarrow, with_duckdb])
def test_text(tmp_path, write):
    path, plain = tmp_path / "data.csv", 0
    for seed in range(SEEDS):
        rng = np.random.default_rng(seed)
        table = random_table(rng)
        header, options = write(rng, table, path), {"fill": FILL}
        # Whatever is in doubt names the option that settles it.
        for _ in range(3):
            try:
                with warnings.catch_warnings(action="error", category=ketstream.FileWarning):
                    rows = ketstream.read(path, **options)
                break
            except (ketstream.InvalidInput, ketstream.FileWarning) as error:
                answers = {"header": bool(header), "keep_empty_rows": True}
                named = {name: value for name, value in answers.items() if name in str(error)}
                assert named.keys() - options.keys(), (seed, error, path.read_text()[:300])  # noqa: PT017
                options |= named
        assert rows.tolist() == table.fillna(FILL).to_numpy().tolist(), (
            seed,
            path.read_text()[:300],
        )
        plain += len(options) == 1
    assert plain > SEEDS / 3


def test_binary(tmp_path):
    for seed in range(30):
        rng = np.random.default_rng(seed)
        table = random_table(rng).rename(columns=str)
        path = tmp_path / f"{seed}.{'feather' if seed % 4 == 3 else 'parquet'}"
        table.to_feather(path) if seed % 4 == 3 else table.to_parquet(path)
        if seed % 4 == 2:  # DuckDB keeps the index's column, but not the note that it is one.
            duckdb.read_parquet(str(path)).write_parquet(str(path := tmp_path / "copy.parquet"))
        assert np.array_equal(ketstream.read(path, fill=FILL), table.fillna(FILL))
        if table.isna().any(axis=None):
            with pytest.raises(ketstream.InvalidInput, match="is missing"):
                ketstream.read(path)
