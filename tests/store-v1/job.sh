#!/usr/bin/env bash
square() { echo $(($1 * $1)); }
echo "{\"square\": $(square "$SIZE")}" >result.json
