#!/bin/sh
cat > leap.sh <<'END'
#!/bin/sh
echo $(($1 % 4 == 0 && $1 % 100 != 0))
END
