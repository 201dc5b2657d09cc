module github.com/sandyard-project/sandyard

go 1.26.0
