#!/bin/sh
# Says whether a year is a leap year. The task is to mend it: it is wrong about 1900.
echo $(($1 % 4 == 0))
