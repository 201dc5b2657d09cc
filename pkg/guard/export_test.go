package guard

var ParseSpec = parseSpec
