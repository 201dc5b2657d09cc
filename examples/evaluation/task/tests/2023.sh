test "$(./leap.sh 2023)" = 0
