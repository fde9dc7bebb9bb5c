#!/usr/bin/env bash
exec python3 -m infx.bench fixed "$@"
