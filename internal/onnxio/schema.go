package onnxio

// The field numbers of the messages in onnx.proto and onnx-data.proto that this package interprets.
const (
	modelIRVersion = 1
	modelGraph     = 7
	modelOpset     = 8
	modelMetadata  = 14
	modelFunction  = 25

	opsetDomain  = 1
	opsetVersion = 2

	entryKey   = 1
	entryValue = 2

	functionName      = 1
	functionInput     = 4
	functionOutput    = 5
	functionAttrName  = 6
	functionNode      = 7
	functionOpset     = 9
	functionDomain    = 10
	functionDefault   = 11
	functionValueInfo = 12
	functionOverload  = 13

	graphNode        = 1
	graphName        = 2
	graphInitializer = 5
	graphInput       = 11
	graphOutput      = 12
	graphValueInfo   = 13
	graphSparse      = 15

	nodeInput    = 1
	nodeOutput   = 2
	nodeName     = 3
	nodeOp       = 4
	nodeAttr     = 5
	nodeDomain   = 7
	nodeOverload = 8
	nodeMetadata = 9

	attrName    = 1
	attrFloat   = 2
	attrInt     = 3
	attrString  = 4
	attrTensor  = 5
	attrGraph   = 6
	attrFloats  = 7
	attrInts    = 8
	attrStrings = 9
	attrTensors = 10
	attrGraphs  = 11
	attrKind    = 20
	attrRef     = 21
	attrSparse  = 22

	infoName = 1
	infoType = 2

	typeTensor     = 1
	typeSequence   = 4
	typeDenotation = 6
	typeOptional   = 9
	typeElem       = 1
	typeShape      = 2
	shapeDim       = 1
	dimValue       = 1
	dimParam       = 2

	tensorDims     = 1
	tensorType     = 2
	tensorFloats   = 4
	tensorInt32s   = 5
	tensorStrings  = 6
	tensorInt64s   = 7
	tensorName     = 8
	tensorRaw      = 9
	tensorDoubles  = 10
	tensorUint64s  = 11
	tensorExternal = 13
	tensorLocation = 14

	sparseValues  = 1
	sparseIndices = 2
	sparseDims    = 3

	// SequenceProto and OptionalProto share these numbers.
	holderName     = 1
	holderKind     = 2
	holderTensor   = 3
	holderSequence = 5
)

// Values of the enumerations.
const (
	locationExternal = 1

	holdsTensor   = 1
	holdsSequence = 3
)

// attrKinds gives the AttributeType that goes with each field that can hold an attribute's value.
var attrKinds = map[number]int{
	attrFloat: 1, attrInt: 2, attrString: 3, attrTensor: 4, attrGraph: 5,
	attrFloats: 6, attrInts: 7, attrStrings: 8, attrTensors: 9, attrGraphs: 10, attrSparse: 11,
}

// Limits on what is read, far above what real models have.
const (
	maxNesting  = 64      // graphs within graphs
	maxRank     = 64      // axes of one tensor
	maxElements = 1 << 40 // elements of one tensor
	maxExpanded = 1 << 30 // bytes of all sparse tensors once dense
	maxLineage  = 1 << 27 // bytes of the lineage once unpacked
)
