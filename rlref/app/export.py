"""`rlref export`."""

import argparse

from rlref.errors import RlrefError
from rlref.files import require_writable
from rlref.paths import user_path


def main(arguments: list[str]) -> int:
    parser = argparse.ArgumentParser("rlref export", description="Export a policy to ONNX.")
    parser.add_argument("path", help="a run folder, a checkpoint or a policy file")
    parser.add_argument("out", metavar="OUT.onnx")
    parser.add_argument(
        "--trust-code", action="store_true", help="import a torso class of your own"
    )
    args = parser.parse_args(["--trust-code" if a == "trust_code=true" else a for a in arguments])
    out = user_path(args.out)
    if out.suffix.lower() != ".onnx":
        raise RlrefError(f"{out} must end in .onnx.")

    from rlref.policy.export import export_onnx
    from rlref.policy.loading import load_policy

    policy = load_policy(args.path, trust_code=args.trust_code)
    require_writable(out)
    inputs = export_onnx(policy, out)
    for name, array in inputs.items():
        print(f"input   {name}: {array.dtype} {['batch', *array.shape[1:]]}")
    if policy.observations.pixels:
        print("        the frames of policy.make_env(): channels first, the oldest frame first")
    print(f"outputs action: {policy.action_space}, and value; one per observation")
    if "state" in inputs:
        print("        next_state: the next call's state; an episode starts with zeros")
    checked = len(next(iter(inputs.values())))
    print(f"Wrote {out}. Verified: onnxruntime matches the policy on {checked} observations.")
    return 0
