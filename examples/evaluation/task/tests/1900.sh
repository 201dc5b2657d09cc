test "$(./leap.sh 1900)" = 0
