coder: { select: { model_prefixes: [kimik3] } }
other: { select: { model_prefixes: [other] } }
