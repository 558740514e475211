from nextword.testing import assert_conforms
from nextword_qrnn.norm_stabilizer import NormStabilizer
from nextword_qrnn.qrnn import QRNN


def test_qrnn():
    assert_conforms(QRNN, layers=3)


def test_norm_stabilizer():
    assert_conforms(NormStabilizer)
