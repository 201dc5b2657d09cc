#!/bin/sh
echo 'exit 1' > leap.sh
