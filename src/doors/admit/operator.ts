// The signers that the operator's route takes: an operator's own key, and no sub-grant of it.
import { isOperator, type OperatorDeps, operators } from "../../operator/remote/operators.ts";
import { publicKeyOf } from "../../trust/keys.ts";
import { pinnedSigners, type SignatureDeps, type SignerSource } from "./signature.ts";

export function operatorSigners(deps: SignatureDeps & OperatorDeps): SignerSource {
  const callers = pinnedSigners(deps);
  return {
    of(keyid, subgrant) {
      const operator = operators(deps).find(({ key }) => key.kid === keyid);
      // Any other caller is identified too, so that its refusal is signed and counted under its name.
      if (!operator) return callers.of(keyid, subgrant);
      const { name, root, key } = operator;
      const rotatedTo = keyid === root ? undefined : keyid;
      return { caller: { name, root, id: root, rotatedTo, narrowed: [] }, key: publicKeyOf(key), x: key.x };
    },

    refusal({ name, root, id }) {
      if (id === root && isOperator(deps, root)) return undefined;
      const owner = deps.pins.withId(root)?.approverOf ?? name;
      const next = `An operator can enrol that machine's passphrase key with \`invite ${owner} --operator\`.`;
      return [403, "not_operator", `This key is not an operator of this device. ${next}`];
    },
  };
}
