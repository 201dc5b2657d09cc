cat leap.sh
