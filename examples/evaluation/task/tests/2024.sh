test "$(./leap.sh 2024)" = 1
