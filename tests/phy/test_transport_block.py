"""Transport blocks, effective SINR and error rates, against values from Sionna SYS and py3gpp."""

import numpy as np
import pytest
from scipy import stats

from slotwise_runtime.phy.mcs import MCS_TABLES
from slotwise_runtime.phy.transport_block import (
    compute_block_bits,
    compute_block_error_rate,
    compute_effective_sinr,
    segment_block,
)
from slotwise_runtime.scenario.flows import FIVE_QI
from slotwise_runtime.scenario.link_budget import compute_factory_path_loss_db
from support.nr import read_test_values


def get_mcs(row):
    return MCS_TABLES[{"1": "qam64", "2": "qam256"}[row["table"]]][int(row["mcs"])]


def test_block_sizes_and_code_blocks_equal_the_test_values():
    for row in read_test_values("tbs_test_values"):
        mcs = get_mcs(row)
        assert mcs[:2] == (int(row["qm"]), float(row["rate_x1024"]))
        elements = 12 * int(row["symbols"]) - int(row["dmrs_re_per_prb"])
        bits = compute_block_bits(*mcs[:2], int(row["prbs"]), elements, int(row["layers"]))
        assert bits == int(row["tbs_bits"])
        assert segment_block(bits, mcs.rate_x1024) == (int(row["code_blocks"]), int(row["cb_bits"]))


def test_effective_sinr_equals_the_test_values():
    for row in read_test_values("eesm_test_values"):
        sinr = np.float32([1e-3, *(10 ** (float(text) / 10) for text in row["sinr_db"].split())])
        effective = compute_effective_sinr(sinr, 2 ** len(sinr) - 2, get_mcs(row).beta)
        assert 10 * np.log10(effective) == pytest.approx(float(row["effective_db"]), abs=1e-3)


def test_effective_sinr_does_not_underflow():
    assert compute_effective_sinr(np.float32([1e9, 1e9]), 3, 1.6) == pytest.approx(1e9)


def test_each_mcs_has_ten_percent_errors_where_the_fit_does():
    for row in read_test_values("bler_curves"):
        mcs = get_mcs(row)
        assert mcs.efficiency == pytest.approx(float(row["se"]), abs=1e-4)
        # docs/nr.md says why this one curve lies below its fit.
        shift_db = -0.36 if (row["table"], row["mcs"]) == ("2", "3") else 0
        for bits in (500, 2000) if row["fit_sinr50"] else ():
            sinr = 10 ** ((float(row[f"fit_sinr10_cb{bits}"]) + shift_db) / 10)
            error_rate = compute_block_error_rate(sinr, mcs.median_sinr_db, mcs.sigma_db, 1, bits)
            assert error_rate == pytest.approx(0.1, abs=0.025)


def test_a_block_fails_if_any_code_block_does():
    expected = 1 - stats.norm.cdf((10 - 9.8) / (0.5 * np.sqrt(500 / 8000))) ** 5
    assert compute_block_error_rate(10.0, 9.8, 0.5, 5, 8000) == pytest.approx(expected)


def test_factory_path_loss_equals_the_test_values():
    for row in read_test_values("inf_pathloss_db"):
        for model, column in {"inf-los": "los", "inf-sh": "nlos_sh", "inf-dh": "nlos_dh"}.items():
            loss_db = compute_factory_path_loss_db(float(row["d3d_m"]), float(row["fc_ghz"]), model)
            assert loss_db == pytest.approx(float(row[column]), abs=0.006)


def test_five_qis_equal_the_test_values():
    rows = read_test_values("five_qi")
    assert {int(row["five_qi"]): (int(row["priority"]), int(row["pdb_ms"])) for row in rows} == FIVE_QI
