"""`series` and `forecaster`."""

import warnings
from contextlib import suppress

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import batchscope as bs
from batchscope.utils.messages import BatchscopeWarning
from built_in_tasks import waves
from texts import written
from toys import trained

DatasetError = bs.sequence.DatasetError
DAYS = pd.DataFrame({"load": np.arange(20) + 0.5, "price": 3.0}, pd.date_range("2024-02-01", periods=20))


def csv(table=DAYS, edit=lambda text: text, **options):
    return written("data.csv", edit(table.to_csv(lineterminator="\n", **{"index_label": "date"} | options)))


def same(series, expected):
    pd.testing.assert_frame_equal(
        series.to_pandas(), expected, check_freq=False, check_names=False, check_index_type=False
    )


@pytest.mark.parametrize(
    "source",
    [
        csv,
        lambda: DAYS,
        lambda: DAYS.to_period(),
        lambda: DAYS.reset_index(names="when"),
        lambda: csv(DAYS[::-1]),
        lambda: csv(index_label=""),
        lambda: csv(sep=";", decimal=",", date_format="%d.%m.%Y"),
        lambda: csv(sep="\t", date_format="%m/%d/%Y"),
        lambda: csv(date_format="%d/%m/%y"),
        lambda: csv(date_format="%Y%m%d"),
        lambda: csv(DAYS.reset_index(names="date"), index_label=""),
        lambda: csv(
            edit=lambda text: "\ufeffSales report\r\n\r\n" + text.replace(",", ", ").replace("\n", ",\r\n")
        ),
        lambda: csv(DAYS.assign(city="Oslo")),
    ],
)
def test_a_table_reads_alike_however_it_is_saved(source):
    same(bs.sequence.series(source()), DAYS)


@pytest.mark.parametrize("frequency", ["15min", "B", "W", "MS", "ME", "QS", "YS"])
def test_regular_times_have_no_gap_and_a_forecast_goes_on_with_them(frequency):
    times = pd.date_range("2001-01-01", periods=23, freq=frequency)
    data = bs.sequence.series(csv(DAYS.set_axis(times[:20])))
    run = trained(bs.Run(bs.sequence.forecaster(data, lookback=4, horizon=3), steps=1, batch_size=4))
    assert bs.load_model(run.folder).predict(data).index.tolist() == times[20:].tolist()


def test_gaps_and_missing_values_are_named_filled_for_inputs_and_never_targets():
    table = DAYS.drop(DAYS.index[[10, 11]])
    table.iloc[3, 0] = np.nan
    with pytest.warns(BatchscopeWarning) as caught:
        data = bs.sequence.series(csv(table, na_rep="#N/A"))
    missing, gaps = (str(each.message) for each in caught if each.category is BatchscopeWarning)
    assert ("1 in 'load', first at" in missing, "data.csv:5" in missing) == (True, True)
    assert "2 steps after 2024-02-10" in gaps
    task = bs.sequence.forecaster(data, lookback=2, horizon=3)
    assert task.train[0]["known"].tolist() == [[1, 1], [0, 1], [1, 1]]
    assert task.train[10]["history"][:, 0].tolist() == [9.5, 9.5]
    assert trained(bs.Run(task, epochs=1, batch_size=4)).faults == []
    assert len(bs.sequence.series(DAYS.drop(DAYS.index[10]), gaps="ignore")) == 19


def test_a_spreadsheets_rounded_day_numbers_are_regular_and_a_column_with_units_is_not_dropped():
    hours = pd.DataFrame({"load": range(2000)}, (45_000 + np.arange(2000) / 24).round(5))
    assert bs.sequence.series(csv(hours)).to_pandas()["load"].tolist() == list(range(2000))
    with pytest.raises(DatasetError, match="'price' has '1\\\\xa0200'"):
        bs.sequence.series(csv(DAYS.assign(price="1\xa0200")))


def test_a_repeated_row_is_dropped_with_a_warning():
    with pytest.warns(BatchscopeWarning, match=r"repeated time.*data\.csv:22"):
        same(bs.sequence.series(csv(pd.concat([DAYS, DAYS[4:5]]))), DAYS)


@pytest.mark.parametrize(
    ("old", "new", "told"),
    [
        ("02-06", "02-05", r"1 repeated time with other values.*csv:6 and .*csv:7"),
        ("02-06", "02-06 07:00", "csv:7: the time 2024-02-06 07:00:00 lies between"),
        ("2024-02-06", "1924-02-06", "gaps that are far longer"),
        ("2024-02-06", "Total", "csv:7: 'Total' is not a time"),
        ("2024-02-06", "", "csv:7 has no time"),
        (",5.5", ",5.5kW", "csv:7: 'load' has '5.5kW'"),
        (",5.5", ",inf", "csv:7: 'load' has inf"),
        (",5.5", ",5,5", "line 7, has more cells"),
    ],
)
def test_a_bad_row_is_named(old, new, told):
    with pytest.raises(DatasetError, match=told):
        bs.sequence.series(csv(edit=lambda text: text.replace(old, new)))


def test_dates_that_are_regular_either_way_need_their_format():
    file = csv(DAYS[:8], date_format="%d/%m/%Y")
    with pytest.raises(DatasetError, match="day or the month first"):
        bs.sequence.series(file)
    same(bs.sequence.series(file, time_format="%d/%m/%Y"), DAYS[:8])


def test_scaling_and_training_see_nothing_of_the_validation_part():
    table = waves()
    table.iloc[96:] += 1000
    train, val = bs.sequence.series(table).split(0.2)
    task = bs.sequence.forecaster(train, val, lookback=24, horizon=6)
    assert task.describe()["mean"] == pytest.approx(waves()[:96].mean().tolist())
    assert (len(task.train), len(task.val)) == (96 - 29, 24 - 5)
    assert task.train[len(task.train) - 1]["future"].max() < 200
    assert (task.val[0]["history"].max() < 200, task.val[0]["future"].min() > 900) == (True, True)
    with pytest.raises(DatasetError, match="`val` has 3 steps"):
        bs.sequence.forecaster(*bs.sequence.series(table).split(3), lookback=24, horizon=6)


def test_a_forecaster_beats_the_naive_forecast_and_predicts_in_the_datas_units():
    table = waves(600) + np.random.default_rng(0).normal(size=(600, 2)) * [4, 0.2]
    train, val = bs.sequence.series(table).split(0.2)
    run = trained(
        bs.Run(bs.sequence.forecaster(train, val, lookback=96, horizon=12), epochs=20, batch_size=32)
    )
    model, scores, values = bs.load_model(run.folder), run.evaluate(val, which="best"), table.to_numpy()
    starts, std = range(480, 589), values[:480].std(axis=0)
    truth = np.stack([values[start : start + 12] for start in starts])
    errors = (model.predict(np.stack([values[start - 96 : start] for start in starts])) - truth) / std
    naive = (np.stack([values[start - 24 : start - 12] for start in starts]) - truth) / std
    expected = [np.mean(each) for each in (errors**2, abs(errors), naive**2, abs(naive))]
    assert [scores[name] for name in ("mse", "mae", "naive_mse", "naive_mae")] == pytest.approx(
        expected, rel=1e-4
    )
    assert scores["mse"] < 0.8 * scores["naive_mse"]
    forecast = model.predict(table[["price", "load"]][:480])
    assert forecast.to_numpy() == pytest.approx(model.predict(values[:480]))
    assert (forecast.index[0], list(forecast)) == (table.index[480], ["load", "price"])
    assert run.exhibits[0].png
    colours = {colour for _, colour in run.batch(0).depict(0).pictures[0].getcolors(2**20)}
    assert colours >= {(120, 120, 120), (78, 121, 167), (242, 142, 43)}
    assert [*run.faults, *run.findings] == []


@given(st.data())
def test_a_cut_or_mangled_file_gives_a_series_or_a_dataset_error(data):
    text = DAYS.to_csv(
        index_label="date", date_format=data.draw(st.sampled_from(["%Y-%m-%d", "%d.%m.%Y %H:%M"]))
    )
    for _ in range(data.draw(st.integers(1, 3))):
        start = data.draw(st.integers(0, len(text)))
        text = (
            text[:start]
            + data.draw(st.text('019,;-.:"e\n Z', max_size=3))
            + text[start + data.draw(st.sampled_from([0, 1, 9, 999])) :]
        )
    with warnings.catch_warnings(), suppress(DatasetError):
        warnings.simplefilter("ignore", BatchscopeWarning)
        assert len(bs.sequence.series(written("mangled.csv", text))) > 0
