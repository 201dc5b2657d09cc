// Package bucket keeps snapshots' layers in S3, or in a server that speaks its protocol.
package bucket

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"path"
	"strings"

	"github.com/aws/aws-sdk-go-v2/aws"
	awsconfig "github.com/aws/aws-sdk-go-v2/config"
	"github.com/aws/aws-sdk-go-v2/service/s3"
	"github.com/aws/aws-sdk-go-v2/service/s3/types"

	"github.com/sandyard-project/sandyard/pkg/wire"
)

// partBytes is the most that one request carries. S3 takes 10,000 parts.
const partBytes = 32 << 20

// A Bucket is a snapshot.Blobs.
type Bucket struct {
	client *s3.Client
	name   *string
	prefix string
}

// Open takes s3://BUCKET/PREFIX. It finds the region, the endpoint and the credentials where the AWS SDK looks for them.
// Each fleet has a folder of its own at the location, so that none collects another's layers.
func Open(ctx context.Context, location string, fleet wire.PublicKey) (*Bucket, error) {
	name, prefix, _ := strings.Cut(strings.TrimPrefix(location, "s3://"), "/")
	settings, err := awsconfig.LoadDefaultConfig(ctx)
	if err != nil {
		return nil, fmt.Errorf("load the AWS settings for %s: %w", location, err)
	}
	if settings.Region == "" {
		return nil, fmt.Errorf("%s needs a region: set AWS_REGION", location)
	}
	client := s3.NewFromConfig(settings, func(o *s3.Options) {
		o.UsePathStyle = o.BaseEndpoint != nil // a server of one's own seldom has a host name for each bucket
		// Layers have digests of their own, and many servers refuse the SDK's checksums.
		o.RequestChecksumCalculation = aws.RequestChecksumCalculationWhenRequired
		o.ResponseChecksumValidation = aws.ResponseChecksumValidationWhenRequired
	})
	return &Bucket{client: client, name: &name, prefix: path.Join(prefix, fleet.String())}, nil
}

func (b *Bucket) object(tenant, key string) *string {
	return new(b.prefix + "/" + tenant + "/" + key)
}

// Check fails unless the bucket exists and may be listed.
func (b *Bucket) Check(ctx context.Context) error {
	_, err := b.client.ListObjectsV2(ctx, &s3.ListObjectsV2Input{Bucket: b.name, Prefix: new(b.prefix + "/"), MaxKeys: new(int32(1))})
	return err
}

// Put stores a blob.
func (b *Bucket) Put(ctx context.Context, tenant, key string, blob io.ReaderAt, size int64) error {
	object := b.object(tenant, key)
	if size <= partBytes {
		_, err := b.client.PutObject(ctx, &s3.PutObjectInput{Bucket: b.name, Key: object, Body: io.NewSectionReader(blob, 0, size)})
		return err
	}
	// An empty object comes first, so that List shows an upload that is never finished.
	if _, err := b.client.PutObject(ctx, &s3.PutObjectInput{Bucket: b.name, Key: object}); err != nil {
		return err
	}
	return b.putInParts(ctx, object, blob, size)
}

func (b *Bucket) putInParts(ctx context.Context, object *string, blob io.ReaderAt, size int64) error {
	upload, err := b.client.CreateMultipartUpload(ctx, &s3.CreateMultipartUploadInput{Bucket: b.name, Key: object})
	if err != nil {
		return err
	}
	var done types.CompletedMultipartUpload
	for offset := int64(0); offset < size; offset += partBytes {
		number := new(int32(offset/partBytes + 1))
		part, err := b.client.UploadPart(ctx, &s3.UploadPartInput{
			Bucket: b.name, Key: object, UploadId: upload.UploadId, PartNumber: number,
			Body: io.NewSectionReader(blob, offset, min(partBytes, size-offset)),
		})
		if err != nil {
			return err
		}
		done.Parts = append(done.Parts, types.CompletedPart{ETag: part.ETag, PartNumber: number})
	}
	_, err = b.client.CompleteMultipartUpload(ctx, &s3.CompleteMultipartUploadInput{Bucket: b.name, Key: object, UploadId: upload.UploadId, MultipartUpload: &done})
	return err
}

// Get opens a blob.
func (b *Bucket) Get(ctx context.Context, tenant, key string) (io.ReadCloser, error) {
	got, err := b.client.GetObject(ctx, &s3.GetObjectInput{Bucket: b.name, Key: b.object(tenant, key)})
	if _, missing := errors.AsType[*types.NoSuchKey](err); missing {
		return nil, fs.ErrNotExist
	}
	if err != nil {
		return nil, err
	}
	return got.Body, nil
}

// Has reports whether a blob is there and has this size.
func (b *Bucket) Has(ctx context.Context, tenant, key string, size int64) (bool, error) {
	head, err := b.client.HeadObject(ctx, &s3.HeadObjectInput{Bucket: b.name, Key: b.object(tenant, key)})
	if _, missing := errors.AsType[*types.NotFound](err); missing {
		return false, nil
	}
	return err == nil && aws.ToInt64(head.ContentLength) == size, err
}

// Delete removes a blob, and the parts of an upload of it that was cut short.
func (b *Bucket) Delete(ctx context.Context, tenant, key string) error {
	object := b.object(tenant, key)
	unfinished, err := b.client.ListMultipartUploads(ctx, &s3.ListMultipartUploadsInput{Bucket: b.name, Prefix: object})
	if err != nil {
		return err
	}
	for _, upload := range unfinished.Uploads {
		if aws.ToString(upload.Key) != *object {
			continue
		}
		if _, err := b.client.AbortMultipartUpload(ctx, &s3.AbortMultipartUploadInput{Bucket: b.name, Key: object, UploadId: upload.UploadId}); err != nil {
			return err
		}
	}
	_, err = b.client.DeleteObject(ctx, &s3.DeleteObjectInput{Bucket: b.name, Key: object})
	return err
}

// List returns all of a tenant's keys.
func (b *Bucket) List(ctx context.Context, tenant string) (keys []string, err error) {
	folder := b.object(tenant, "")
	pages := s3.NewListObjectsV2Paginator(b.client, &s3.ListObjectsV2Input{Bucket: b.name, Prefix: folder})
	for pages.HasMorePages() {
		page, err := pages.NextPage(ctx)
		if err != nil {
			return nil, err
		}
		for _, object := range page.Contents {
			keys = append(keys, strings.TrimPrefix(aws.ToString(object.Key), *folder))
		}
	}
	return keys, nil
}
