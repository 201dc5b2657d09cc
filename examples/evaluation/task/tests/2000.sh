test "$(./leap.sh 2000)" = 1
