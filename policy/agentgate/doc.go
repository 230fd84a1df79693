// Package agentgate decides whether a call to a model may go ahead under a FLUX agentPolicy, by the
// contract of FLUX RFC-04. It is pure and keeps no state: a budget is for one call, not a running total.
//
// The checks run in this order, and the first that fails gives the [Code]: the policy and skill are
// well formed; so is the request; the model is allowed; the use case is not denied; it is allowed; a
// purpose is given, unless the policy waives that; the tokens fit the budget. Names are compared after
// NFC normalisation and trimming, and case matters. A skill can lower the budget and never raise it.
//
// [Load] prepares a policy for many decisions; [Decide] takes everything at once, as the conformance
// vectors do. Either way a policy that cannot be read denies every call. There is one difference from
// RFC-04: a policy with an unknown member is invalid, since a misspelt deny list must not allow a call.
package agentgate
