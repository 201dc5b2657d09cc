#!/bin/sh
cat leap.sh
