#pragma once

#include <cstdint>

#include "plugins/metal/objc.hpp"

// The part of Foundation and of Metal that the plugin uses, with the selectors, types and values of Apple's headers.
namespace powerinfer::metal::api {

using objc::Id;
using objc::Method;
using Integer = long;
using Unsigned = unsigned long;

// MTLSize
struct Size {
  Unsigned width;
  Unsigned height;
  Unsigned depth;
};

constexpr Integer kFamilyApple7 = 1007;
constexpr Integer kFamilyMetal3 = 5001;
constexpr Unsigned kLanguageVersion3 = 3 << 16;
constexpr Unsigned kStorageModeShared = 0;
constexpr Unsigned kUsageRead = 1;
constexpr Unsigned kUsageWrite = 2;
constexpr Unsigned kStatusCompleted = 4;
constexpr Integer kErrorOutOfMemory = 8;
constexpr Unsigned kUtf8Encoding = 4;
// Of setBytes:length:atIndex:.
constexpr Unsigned kMaxInlineBytes = 4096;

// NSString, NSArray and NSError
inline constexpr Method<Id(const char*, Unsigned)> string_with{"stringWithCString:encoding:"};
inline constexpr Method<const char*()> utf8{"UTF8String"};
inline constexpr Method<Unsigned()> count{"count"};
inline constexpr Method<Id(Unsigned)> object_at{"objectAtIndex:"};
inline constexpr Method<Integer()> code{"code"};
inline constexpr Method<Id()> description{"localizedDescription"};

// MTLDevice
inline constexpr Method<Id()> name{"name"};
inline constexpr Method<bool()> has_unified_memory{"hasUnifiedMemory"};
inline constexpr Method<bool(Integer)> supports_family{"supportsFamily:"};
inline constexpr Method<Unsigned()> max_buffer_length{"maxBufferLength"};
inline constexpr Method<std::uint64_t()> working_set{"recommendedMaxWorkingSetSize"};
inline constexpr Method<Id()> new_queue{"newCommandQueue"};
inline constexpr Method<Id(Unsigned, Unsigned)> new_buffer{"newBufferWithLength:options:"};
inline constexpr Method<Id(void*, Unsigned, Unsigned, Id)> new_buffer_without_copy{
    "newBufferWithBytesNoCopy:length:options:deallocator:"};
inline constexpr Method<Id(Id, Id, Id*)> new_library{"newLibraryWithSource:options:error:"};
inline constexpr Method<Id(Id, Id*)> new_pipeline{"newComputePipelineStateWithFunction:error:"};

// MTLCompileOptions, MTLLibrary and MTLComputePipelineState
inline constexpr Method<void(bool)> set_fast_math{"setFastMathEnabled:"};
inline constexpr Method<void(Unsigned)> set_language_version{"setLanguageVersion:"};
inline constexpr Method<Id(Id)> new_function{"newFunctionWithName:"};
inline constexpr Method<Unsigned()> execution_width{"threadExecutionWidth"};
inline constexpr Method<Unsigned()> max_threads{"maxTotalThreadsPerThreadgroup"};

// MTLBuffer
inline constexpr Method<void*()> contents{"contents"};
inline constexpr Method<std::uint64_t()> gpu_address{"gpuAddress"};

// MTLCommandQueue and MTLCommandBuffer
inline constexpr Method<Id()> command_buffer{"commandBuffer"};
inline constexpr Method<Id()> compute_encoder{"computeCommandEncoder"};
inline constexpr Method<void()> commit{"commit"};
inline constexpr Method<void()> wait_until_completed{"waitUntilCompleted"};
inline constexpr Method<Unsigned()> status{"status"};
inline constexpr Method<Id()> error{"error"};

// MTLComputeCommandEncoder
inline constexpr Method<void(const Id*, Unsigned, Unsigned)> use_resources{"useResources:count:usage:"};
inline constexpr Method<void(Id)> set_pipeline{"setComputePipelineState:"};
inline constexpr Method<void(const void*, Unsigned, Unsigned)> set_bytes{"setBytes:length:atIndex:"};
inline constexpr Method<void(Size, Size)> dispatch{"dispatchThreadgroups:threadsPerThreadgroup:"};
inline constexpr Method<void()> end_encoding{"endEncoding"};

}  // namespace powerinfer::metal::api
