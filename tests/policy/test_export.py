import numpy as np
import onnx
import onnxruntime
import pytest
import torch

from rlref.app.cli import main
from rlref.errors import RlrefError
from rlref.policy import export
from tests.policy.support import cue, observations_of, onnx_inputs, random_policy, saved
from tests.support import ROOT

CASES = {
    "pixels": f"agent=rainbow agent.hidden=[16] {cue('channels_last', 'offset')} env.frame_stack=2",
    "dict": f"agent=ppo agent.hidden=[16] agent.shared=true {cue('image_in_dict', 'box')}",
}


@pytest.mark.parametrize("case", CASES)
def test_onnxruntime_acts_as_the_policy_does(case, tmp_path, capsys):
    policy, out = random_policy(CASES[case], spread=1), tmp_path / "out" / "policy.onnx"
    observations = observations_of(policy, 40)
    policy.network.inputs.update(policy.observations.pack_each(observations))
    assert main(["export", str(saved(policy, tmp_path)), str(out)]) == 0
    assert "Verified" in capsys.readouterr().out
    assert list(out.parent.iterdir()) == [out] and bytes(ROOT / "rlref") not in out.read_bytes()

    assert [entry.version for entry in onnx.load(out).opset_import if not entry.domain] == [20]
    session = onnxruntime.InferenceSession(out)
    actions, values = session.run(None, onnx_inputs(policy, observations))
    assert all(map(policy.action_space.contains, actions)) and np.ptp(values) > 0.01
    np.testing.assert_allclose(actions, policy.act(observations), atol=1e-4)
    np.testing.assert_allclose(values, policy.value(observations), atol=1e-4)

    # The self-check can fail: here, against the policy without its normalisation.
    policy.network.inputs.mean.zero_()
    with pytest.raises(RlrefError, match="does not match"):
        export.verify(out.read_bytes(), policy, onnx_inputs(policy, observations))


def test_a_tie_may_break_either_way_but_a_preference_may_not(tmp_path):
    policy, out = random_policy("agent=ppo env=cartpole", spread=1), tmp_path / "policy.onnx"
    head = policy.network.policy_output.requires_grad_(False)
    head.weight.zero_()
    head.bias.fill_(1)
    inputs = export.export_onnx(policy, out)  # the file takes the first of two equal actions

    head.bias[1] = 1 + 2e-7
    before = head.bias.clone()
    export.verify(out.read_bytes(), policy, inputs)
    assert torch.equal(head.bias, before)

    head.bias[1] = 1.001
    with pytest.raises(RlrefError, match=r"\(0% of actions agree; values agree"):
        export.verify(out.read_bytes(), policy, inputs)


def test_a_missing_extra_names_its_install_command(tmp_path, monkeypatch):
    monkeypatch.setattr(export, "find_spec", lambda name: name != "onnxscript")
    with pytest.raises(RlrefError, match=r"pip install .*\[onnx\]"):
        export.export_onnx(random_policy(cue()), tmp_path / "policy.onnx")


@pytest.mark.parametrize(("out", "words"), [("a.pt", "end in .onnx"), ("a.onnx", "does not exist")])
def test_mistakes(out, words, tmp_path, capsys):
    assert main(["export", str(tmp_path / "nowhere"), str(tmp_path / out)]) == 1
    assert words in capsys.readouterr().err
